# Counts the words and word pairs of a text with regular expressions and hashes.
my (%words, %pairs, $previous);
while (<>) {
    while (/(\w+)/g) {
        $words{$1}++;
        $pairs{"$previous $1"}++ if length($1) > 7;
        $previous = $1;
    }
}
my @sorted = sort { $words{$b} <=> $words{$a} or $a cmp $b } keys %words;
print "@sorted[0..4] ", scalar(keys %pairs), "\n";
