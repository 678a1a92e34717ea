"""Files behind a URL: in an object store, on a web server, on the Hub or in an archive."""
