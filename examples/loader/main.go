// Loader copies messages into a file exactly once, however often it is killed and
// whichever peer it uses. The file stands in for a database: rows count once a
// cursor follows them, as they would in a transaction that also stores the cursor.
//
//	loader PEER_ADDRESS PATTERN FILE
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/peerd-net/peerd/api"
)

const cursorPrefix = "cursor "

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: loader PEER_ADDRESS PATTERN FILE")
	}
	log.Fatal(load(context.Background(), os.Args[1], os.Args[2], os.Args[3]))
}

func load(ctx context.Context, address, pattern, path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	cursor, err := rollBack(path)
	if err != nil {
		return err
	}
	client, err := api.New(api.Config{Addresses: []string{address}, Token: os.Getenv("PEERD_API_TOKEN")})
	if err != nil {
		return err
	}
	defer client.Close()
	reader, err := client.Read(ctx, pattern, api.ReadOptions{Cursor: cursor, Follow: true})
	if err != nil {
		return err
	}
	defer reader.Close()
	for item, err := range reader.Items() {
		switch {
		case err != nil:
		case item.Kind == api.KindMessage:
			_, err = fmt.Fprintf(file, "row %s %q\n", item.Message.Topic, item.Message.Payload)
		case item.Kind == api.KindCursor:
			err = commit(file, item.Cursor)
		case item.Kind == api.KindGap:
			log.Print(item.Gap)
		}
		if err != nil {
			return err
		}
	}
	return api.ErrIncomplete
}

// commit syncs the rows before the cursor that claims them.
func commit(file *os.File, cursor string) error {
	if err := file.Sync(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(file, "%s%s\n", cursorPrefix, cursor)
	return err
}

// rollBack cuts the file after its last whole cursor line, and returns that cursor.
func rollBack(path string) (cursor string, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	committed, offset := 0, 0
	for line := range bytes.Lines(content) {
		offset += len(line)
		if rest, found := bytes.CutPrefix(line, []byte(cursorPrefix)); found && bytes.HasSuffix(rest, []byte("\n")) {
			committed, cursor = offset, string(bytes.TrimSpace(rest))
		}
	}
	return cursor, os.Truncate(path, int64(committed))
}
