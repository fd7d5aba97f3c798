"""Generated inputs. Each is the same on every run, and is made once."""
