"""Raw input to `TokenSet`, one module or package a domain. No weights live here."""
