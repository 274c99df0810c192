"""`fast` and `deep`: both papers' searches, with learned similarities and a learned ranking."""
