//! What a program is shown of the machine, its limits and its own files.

use emul_tests::{Finished, Run, Scratch, Source, available, emul_path};

const DETERMINISTIC: [&str; 2] = ["--deterministic", "--tool=none"];

fn shell(options: &[&str], script: &str) -> Finished {
    Scratch::new().emul().args(options).args(["sh", "-c", script]).succeed()
}

/// Runs emul after the shell has set a limit.
fn limited(limit: &str, arguments: &[&str]) -> std::process::Output {
    let mut shell = Scratch::new().command("sh");
    shell.current_dir("/").arg("-c").arg(format!("ulimit {limit} && exec \"$@\"")).arg("sh");
    shell.arg(emul_path()).args(arguments).output().unwrap()
}

#[test]
fn a_deterministic_run_sees_one_fixed_machine() {
    let script = "uname -snr; grep MemTotal /proc/meminfo; getconf _PHYS_PAGES
        grep -c 'model name.*i7-4910MQ' /proc/cpuinfo; grep -c ' avx2 ' /proc/cpuinfo
        grep -c avx512 /proc/cpuinfo; cat /sys/devices/system/cpu/cpu3/cache/index*/size
        getconf LEVEL3_CACHE_SIZE";
    let finished = shell(&DETERMINISTIC, script);
    let expected = "Linux localhost 6.1.0 MemTotal: 16777216 kB 4194304 4 4 0 \
                    32K 32K 256K 8192K 8388608";
    assert_eq!(Vec::from_iter(finished.stdout.split_whitespace()).join(" "), expected);
    assert!(!finished.stderr.contains("may vary"), "{finished}");
}

#[test]
fn lscpu_finds_the_simulated_cores() {
    if !available("lscpu", "util-linux") {
        return;
    }
    let dir = Scratch::new();
    let table = dir.emul().args(["-q", "--cores=6", "lscpu", "-p=CPU,CORE,SOCKET,NODE"]).succeed();
    let rows = Vec::from_iter(table.stdout.lines().filter(|line| !line.starts_with('#')));
    assert_eq!(rows, Vec::from_iter((0..6).map(|core| format!("{core},{core},0,0"))));
}

#[test]
fn the_host_s_limits_are_hidden_but_still_allow_what_they_did() {
    let program = deep_recursion();
    let show = [&DETERMINISTIC[..], &["sh", "-c", "ulimit -s; ulimit -n"]].concat();
    for limit in ["-S -s 4096", "-S -n 500"] {
        assert_eq!(limited(limit, &show).stdout, b"8192\n1024\n", "{limit}");
    }
    let recurse = |depth| [&DETERMINISTIC[..], &[&program, depth]].concat();
    assert!(limited("-s 1024", &recurse("6000")).status.success());
    assert!(limited("-S -s 32768", &recurse("20000")).status.success());
}

#[test]
fn main_stacksize_sets_where_the_stack_overflows() {
    let program = deep_recursion();
    let fits =
        |size, depth| limited("-s 8192", &["--tool=none", size, &program, depth]).status.success();
    assert!(fits("--main-stacksize=100000000", "50000"));
    assert!(!fits("--main-stacksize=40000000", "50000"));
    assert!(!fits("--main-stacksize=2000000", "4000"));
    assert!(fits("--main-stacksize=0", "4000"));
}

/// Its argument is how many kibibytes of stack it uses.
fn deep_recursion() -> String {
    let text = r#"
        #include <stdlib.h>
        __attribute__((noinline)) int descend(int depth) {
            volatile char frame[1024];
            frame[0] = 0;
            return depth ? descend(depth - 1) + frame[0] : 0;
        }
        int main(int count, char **words) { return descend(atoi(words[1])); }
    "#;
    Source::text("recursion.c", text).build().to_string_lossy().into_owned()
}

#[test]
fn what_a_run_makes_has_the_same_times_and_inode_numbers_every_time() {
    let script = "mkdir d; echo a > d/a; ln -s a d/link; cp -p d/a d/b; mv d/b d/c; chmod +x d/c
        stat -c '%n %i %x %y %z %w' d d/*; ls -i d
        stat -L -c '%i %y' /dev/stdout; : | readlink /proc/self/fd/0; stat -c %y .";
    let first = shell(&DETERMINISTIC, script);
    assert!(first.stdout.contains("pipe:[") && !first.stderr.contains("may vary"), "{first}");
    assert_eq!(shell(&DETERMINISTIC, script).stdout, first.stdout);
}

#[test]
fn simulated_file_times_keep_their_order_and_stay_off_the_disk() {
    let dir = Scratch::new();
    dir.write("source", "");
    let script = "set -e; echo > first; touch second; [ second -nt first ]; [ first -nt source ]
        echo >> first; [ first -nt second ]; cp -p first copy; [ ! copy -nt first ]
        [ ! first -nt copy ]; touch -d @1000 second; touch -d @0 zero
        stat -c %Y second zero";
    let finished = dir.emul().args(DETERMINISTIC).args(["sh", "-c", script]).succeed();
    assert_eq!(finished.stdout, "1000\n0\n");
    let copied = dir.path().join("copy").metadata().unwrap().modified().unwrap();
    assert!(copied <= std::time::SystemTime::now());
}

#[test]
fn the_ends_of_a_socket_pair_have_inodes_of_their_own() {
    let text = r#"
        #include <sys/socket.h>
        #include <sys/stat.h>
        int main(void) {
            int ends[2];
            struct stat one, other;
            socketpair(AF_UNIX, SOCK_STREAM, 0, ends), fstat(ends[0], &one), fstat(ends[1], &other);
            return one.st_ino == other.st_ino;
        }
    "#;
    Scratch::new().emul().args(DETERMINISTIC).arg(Source::text("pair.c", text).build()).succeed();
}

#[test]
fn mlockall_locks_what_it_says_and_fails_as_it_does_natively() {
    let text = r#"
        #include <errno.h>
        #include <linux/capability.h>
        #include <stdio.h>
        #include <sys/mman.h>
        #include <sys/resource.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        static char *map(size_t size) {
            return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        }
        static int is_locked(void *page) { return msync(page, 4096, MS_INVALIDATE) && errno == EBUSY; }
        int main(void) {
            struct __user_cap_data_struct none[2] = {};
            syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3}, none);
            char *old = map(4096), *large = map(64 << 20), local;
            setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){6 << 20, 6 << 20});
            int result = mlockall(MCL_CURRENT);
            printf("%d %d, ", result, is_locked(old));
            munmap(large, 64 << 20);
            result = mlockall(MCL_CURRENT | MCL_FUTURE);
            printf("%d %d %d ", result, is_locked(old), is_locked((void *)((long)&local & -4096)));
            printf("%d %d, ", is_locked(map(4096)), map(64 << 20) == MAP_FAILED);
            munlockall();
            printf("%d %d", is_locked(old), is_locked(map(4096)));
        }
    "#;
    let (dir, program) = (Scratch::new(), Source::text("locks.c", text).build());
    let emulated = dir.emul().arg("--tool=none").arg(&program).succeed();
    assert_eq!(emulated.stdout, dir.command(&program).succeed().stdout);
}
