# Writes OUTPUT, a list of {"name", "text"} initialisers, one for each file in FOLDER.
file(GLOB paths ${FOLDER}/*)
set(entries "")
foreach(path ${paths})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
