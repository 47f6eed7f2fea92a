"""What cannot be done, in tables that give both the error messages and a page of the manual."""
