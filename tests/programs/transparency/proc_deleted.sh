# A program that has been deleted can still read and execute itself through /proc/self/exe.
# run: bash $SRC
cp "$BASH" copy
./copy -c 'rm copy
    read -r -N 4 magic </proc/self/exe
    echo "${magic:1}"
    exec /proc/self/exe -c "echo again"'
