{ global: GetPjrtApi; PyInit__plugin; local: *; };
