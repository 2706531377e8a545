"""The checks behind `nearkin doctor`."""
