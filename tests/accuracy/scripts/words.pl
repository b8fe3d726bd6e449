my (%counts, $doubled);
while (<>) {
    $counts{lc $_}++ for split;
    $doubled++ while /(\w)\1/g;
}
print join(' ', (sort { $counts{$b} <=> $counts{$a} or $a cmp $b } keys %counts)[0 .. 9]), " $doubled\n";
