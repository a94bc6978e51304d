#pragma once

// Marks the public API. Every other symbol of the library is hidden.
#ifndef _WIN32
#define TENON_API __attribute__((visibility("default")))
#elif defined(TENON_BUILDING_LIBRARY)
#define TENON_API __declspec(dllexport)
#else
#define TENON_API
#endif
