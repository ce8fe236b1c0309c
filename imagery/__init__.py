"""Files to arrays: finding, decoding, bands, nodata, resizing and scene windows."""
