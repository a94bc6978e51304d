#pragma once

// All that Tenon asks of the operating system beyond the C++ library. system_posix.cpp answers for
// Linux, Android, macOS and Emscripten, and system_windows.cpp for Windows.

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace tenon::os {

// Memory

/// A block straight from the system, in huge pages where it has them. Null if there is none.
std::shared_ptr<void> allocate_pages(std::size_t bytes);
/// In place of a thread_local owner: mingw frees such a variable before it runs its destructor.
void keep_until_thread_ends(std::shared_ptr<void> block);

/// Maps a whole file, read-only. Throws std::runtime_error, whose text is the bare reason.
std::string_view map_file(const std::filesystem::path& path);
void unmap_file(std::string_view bytes);
/// Takes a part of a mapped file out of the process's memory until it is read again.
void drop_pages(std::string_view part);

// Files. On failure these give null, -1 or false, and set errno.

std::FILE* open_to_read(const std::filesystem::path& path);
/// The same, but only for a regular file that no one but this user and root may write to.
std::FILE* open_trusted_to_read(const std::filesystem::path& path);
/// Makes a folder that only this user may enter, or closes one of theirs to others.
bool make_private_folder(const std::filesystem::path& path);
/// Opens a file for writing, which must not exist yet.
int create_file(const std::filesystem::path& path);
/// Opens a file without a name, of which a kill leaves no trace. Only Linux has those.
int create_unnamed_file(const std::filesystem::path& folder);
bool name_file(int file, const std::filesystem::path& path);
/// A path by which this process can open a file that has no name.
std::filesystem::path descriptor_path(int file);
void set_permissions(int file, std::filesystem::perms permissions);
/// Gives the file the owner and the group of `other`, as far as this user may. False if the group
/// stays another.
bool copy_ownership(int file, const std::filesystem::path& other);
bool write_all(int file, std::string_view bytes);
/// Waits until the disk has what was written.
bool flush_file(int file);
bool close_file(int file);
/// Renames `from` to `to`, even if a file of that name is mapped.
std::error_code replace_file(const std::filesystem::path& from, const std::filesystem::path& to);

// Libraries

/// `name` is a file's name or path in UTF-8, or "" for the program itself. Throws
/// std::runtime_error, with what the loader said.
void* load_library(const std::string& name);
/// Null if the library lacks it.
void* find_symbol(void* library, const char* name);

// The process

std::int64_t process_id();
bool is_running(std::int64_t process);
/// In UTF-8; empty if it is not set.
std::string environment_variable(const char* name);
/// Has `function` called in the child of each later fork, on systems that fork.
void call_in_forked_child(void (*function)());
/// Has `before` called ahead of each later fork, and `after` in both processes.
void call_around_fork(void (*before)(), void (*after)());
/// A steady clock that takes only nanoseconds to read, and may lag by some milliseconds.
std::int64_t rough_milliseconds();

// The processor

/// Empty if the system does not say.
std::string processor_name();
/// How many cores the process may run on; 0 if the system does not say.
int allowed_cores();
/// Asks for the use of x86's AMX tiles.
bool request_tiles();
/// Whether a 64-bit Arm CPU has the dot-product instructions.
bool has_arm_dot_product();

}  // namespace tenon::os
