"""`gpuwhy tune` and `gpuwhy run --set`: changes to a job, tried, measured and written as a patch."""
