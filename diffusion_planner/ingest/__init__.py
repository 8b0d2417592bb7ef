"""Bags, Lanelet2 maps and track files, turned into road maps, drives and scenes."""
