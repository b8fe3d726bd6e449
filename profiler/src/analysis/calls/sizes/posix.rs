//! POSIX and stdio: the bytes that a call really moved, or asked the allocator for.

use super::{Size, rule};

pub(super) fn size_of(function: &str) -> Option<Size> {
    let fortified = function.strip_prefix("__").and_then(|name| name.strip_suffix("_chk"));
    let name = fortified.unwrap_or(function).trim_end_matches("_unlocked").replace("64", "");
    match &*name {
        "read" | "write" | "pread" | "pwrite" | "readv" | "writev" | "preadv" | "pwritev"
        | "preadv2" | "pwritev2" | "recv" | "recvfrom" | "recvmsg" | "send" | "sendto"
        | "sendmsg" | "sendfile" | "splice" | "copy_file_range" | "getline" | "getdelim" => {
            rule(|call, _| Some(call.transferred()))
        }
        // The fortified form has the buffer's length as its second argument.
        "fread" if fortified.is_some() => rule(|call, _| call.result.checked_mul(call.word(3))),
        "fread" | "fwrite" => rule(|call, _| call.result.checked_mul(call.word(2))),
        "printf" | "fprintf" | "dprintf" | "vprintf" | "vfprintf" | "vdprintf" => {
            rule(|call, _| Some((call.result as i32).max(0) as u64))
        }
        "fgetc" | "getc" | "getchar" | "fputc" | "putc" | "putchar" => {
            rule(|call, _| Some((call.result as i32 >= 0).into()))
        }
        "fputs" => rule(|call, _| call.string_length(call.word(1))),
        "puts" => rule(|call, _| Some(call.string_length(call.word(1))? + 1)),
        "fgets" => {
            rule(|call, _| if call.result == 0 { Some(0) } else { call.string_length(call.result) })
        }
        "malloc" | "valloc" | "pvalloc" => rule(|call, _| Some(call.word(1))),
        "realloc" | "memalign" | "aligned_alloc" => rule(|call, _| Some(call.word(2))),
        "posix_memalign" => rule(|call, _| Some(call.word(3))),
        "calloc" => rule(|call, _| call.word(1).checked_mul(call.word(2))),
        "reallocarray" => rule(|call, _| call.word(2).checked_mul(call.word(3))),
        _ => None,
    }
}
