"""One reader per layout. ``sb3_silfd.data.loading`` chooses among them."""
