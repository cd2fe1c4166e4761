//! Model files as checked tensor views.
