"""Changing the packages of an environment: resolved first, shown, checked afterwards, and never without a way back."""
