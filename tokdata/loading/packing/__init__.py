"""Several documents to a row, with no padding between them and no attention across them."""
