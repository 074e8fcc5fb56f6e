"""Any recurrence whose steps are sums of products over strided tables: dependencies and lexicalized grammars."""
