"""From features to a risk: the fitted model, and its calibration to one set-up."""
