# Writes OUTPUT, a list of {"path", "text"} initialisers, one for each of PATHS.
set(entries "")
foreach(path ${PATHS})
  file(READ ${path} text)
  # Indents and comments are nearly a quarter of it. Each line keeps its number, for NVRTC's errors.
  string(REGEX REPLACE "\n *(//[^\n]*)?" "\n" text "${text}")
  string(APPEND entries "{\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
