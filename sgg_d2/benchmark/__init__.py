"""`sgg-d2 benchmark`: timings on made-up photos and random weights, with nothing downloaded."""
