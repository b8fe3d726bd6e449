set terminal svg
set isosamples 90
set hidden3d
splot sin(sqrt(x * x + y * y)) / sqrt(x * x + y * y + 1)
