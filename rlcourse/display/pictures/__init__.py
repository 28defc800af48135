"""The plotting behind each lesson's pictures, a module per lesson. The lessons do the computing."""
