"""Turn each step of a run into features: numbers that say how much of it is new and how much has come before."""
