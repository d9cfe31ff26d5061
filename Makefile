EXTENSION = pulsar
DATA = pulsar--1.0.sql
MODULE_big = pulsar

PROTO = src/wire/pulsar.pb-c
SOURCES = $(filter-out $(PROTO).c,$(wildcard src/*.c src/*/*.c))
OBJS = $(SOURCES:.c=.o) $(PROTO).o
EXTRA_CLEAN = $(PROTO).c $(PROTO).h

PG_CPPFLAGS = -Isrc
PG_CFLAGS = -pthread -Wextra -Wno-unused-parameter -Wno-sign-compare
SHLIB_LINK = -lprotobuf-c -llz4 -lzstd -lz -lsnappy -lcurl -pthread -Wl,-Bsymbolic-functions

# Nothing here gains from being inlined into queries, and bitcode would need clang.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(PROTO).c $(PROTO).h &: src/wire/pulsar.proto
	protoc-c --proto_path=src --c_out=src $<

$(OBJS): $(PROTO).h $(wildcard src/*.h src/*/*.h)
