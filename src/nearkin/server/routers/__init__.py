"""One module for each topic. Images only come as uploads, so no request can name a file to read."""
