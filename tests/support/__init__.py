"""Generated plants, hand-built models and runners that the tests share."""
