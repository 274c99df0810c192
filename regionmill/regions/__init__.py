"""The Proposals type: superpixel sets, and their boxes, masks, RLE, overlaps and filters."""
