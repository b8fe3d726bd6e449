proc work {count} {
    set state 1
    for {set i 0} {$i < $count} {incr i} {
        set state [expr {$state * 48271 % 2147483647}]
        lappend numbers $state
        dict incr groups [string range $state 0 2]
    }
    return "[lindex [lsort -integer $numbers] 0] [dict size $groups]"
}
foreach round {1 2 3 4 5 6} { puts [work 50000] }
