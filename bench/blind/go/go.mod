module tbusd

go 1.23
