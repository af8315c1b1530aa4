"""Small tools that several parts share: options, seeds, safe files and summaries."""
