"""A store whose API takes orders, and whose worker invoices them."""
