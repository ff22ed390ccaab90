"""Load on the installed `pepe serve`, from outside its process. Linux only: it reads /proc."""
