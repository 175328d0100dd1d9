module github.com/peerd-net/peerd/tools

go 1.26
