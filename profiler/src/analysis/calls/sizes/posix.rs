//! POSIX and stdio: the bytes that a call really moved, or asked the allocator for.

use super::{Size, of_arguments, rule};

pub(super) fn size_of(function: &str) -> Option<Size> {
    let fortified = function.strip_prefix("__").and_then(|name| name.strip_suffix("_chk"));
    let name = fortified.unwrap_or(function).trim_end_matches("_unlocked").replace("64", "");
    match &*name {
        "read" | "write" | "pread" | "pwrite" | "readv" | "writev" | "preadv" | "pwritev"
        | "preadv2" | "pwritev2" | "recv" | "recvfrom" | "recvmsg" | "send" | "sendto"
        | "sendmsg" | "sendfile" | "splice" | "copy_file_range" | "getline" | "getdelim" => {
            of_arguments(0, |call| Some(call.transferred()))
        }
        // The fortified form has the buffer's length as its second argument.
        "fread" if fortified.is_some() => {
            of_arguments(3, |call| call.result.checked_mul(call.word(3)))
        }
        "fread" | "fwrite" => of_arguments(2, |call| call.result.checked_mul(call.word(2))),
        "printf" | "fprintf" | "dprintf" | "vprintf" | "vfprintf" | "vdprintf" => {
            of_arguments(0, |call| Some((call.result as i32).max(0) as u64))
        }
        "fgetc" | "getc" | "getchar" | "fputc" | "putc" | "putchar" => {
            of_arguments(0, |call| Some((call.result as i32 >= 0).into()))
        }
        "fputs" => rule(|call, _| call.string_length(call.word(1))),
        "puts" => rule(|call, _| Some(call.string_length(call.word(1))? + 1)),
        "fgets" => {
            rule(|call, _| if call.result == 0 { Some(0) } else { call.string_length(call.result) })
        }
        "malloc" | "valloc" | "pvalloc" => of_arguments(1, |call| Some(call.word(1))),
        "realloc" | "memalign" | "aligned_alloc" => of_arguments(2, |call| Some(call.word(2))),
        "posix_memalign" => of_arguments(3, |call| Some(call.word(3))),
        "calloc" => of_arguments(2, |call| call.word(1).checked_mul(call.word(2))),
        "reallocarray" => of_arguments(3, |call| call.word(2).checked_mul(call.word(3))),
        _ => None,
    }
}
