"""`--labels`: class names, ids and colors, as users type them and as annotation tools save them."""
