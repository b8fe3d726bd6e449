print(factor(2^128 + 1));
print(sum(n = 1, 100000, eulerphi(n)));
print(#Str(matdet(matrix(60, 60, i, j, (i^3 * j + j^2 * 7 + i^j) % 1009))));
default(realprecision, 2000); print(#Str(zeta(3) + gamma(1/3)));
quit
