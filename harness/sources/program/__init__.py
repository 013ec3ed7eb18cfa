"""Program classes: what one declares, how its methods are traced, and the module that they make."""
