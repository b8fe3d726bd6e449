mod random;
mod scripts;
