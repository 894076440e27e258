"""Winners and trials in forms that other tools, and machines without explorer, can use."""
