# Writes OUTPUT, a list of {"path", "text"} initialisers, one for each of PATHS.
set(entries "")
foreach(path ${PATHS})
  file(READ ${path} text)
  string(APPEND entries "{\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
