"""What the system puts around a trial, so that it changes none of the user's files and dies with gpuwhy."""
