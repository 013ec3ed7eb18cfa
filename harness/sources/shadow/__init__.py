"""The programs that ordinary JAX code runs, taken as it runs them."""
