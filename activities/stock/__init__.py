"""Stock figures for get_inventory and get_demand, from an HTTP endpoint, a CSV file or a workbook."""
