"""Problems, cases, variants, launch plans and trials: plain data that every other layer shares."""
