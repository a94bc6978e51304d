find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS arrays.cpp binding.cpp inspection.cpp
                    module.cpp onnxruntime.cpp signals.cpp tools.cpp training.cpp values.cpp)
tenon_set_options(_core)
tenon_compile_by_folder(_core)
target_link_libraries(_core PRIVATE tenon Python::NumPy)
tenon_find_library_from(_core tenon)
install(TARGETS _core LIBRARY DESTINATION tenon)
install(FILES _tenon_hook.py tenon.pth DESTINATION .)
