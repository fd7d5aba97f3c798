//! What queries give, through the library.
