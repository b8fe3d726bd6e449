# Fibonacci numbers by recursion, which takes the shell down a great many call paths.
fibonacci() {
    if (($1 < 2)); then
        ((sum += $1))
    else
        fibonacci $(($1 - 1))
        fibonacci $(($1 - 2))
    fi
}
sum=0
fibonacci 17
echo $sum
