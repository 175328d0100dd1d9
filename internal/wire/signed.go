// Package wire holds the protobuf schemas of everything that peerd sends or
// stores, and the signing and framing that they share.
package wire

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.75.0 generate

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
)

// ErrForged reports a record whose signature does not match its content.
var ErrForged = errors.New("the signature does not match: the record is forged or damaged")

// Digest is what gets signed. It binds the kind and format version, so that a
// record cannot be replayed as another kind.
func Digest(kind string, body []byte) []byte {
	hash := sha256.New()
	hash.Write([]byte("peerd/1/" + kind + "\x00"))
	hash.Write(body)
	return hash.Sum(nil)
}

// Seal signs m as a record of the given kind.
func Seal(key ed25519.PrivateKey, kind string, m proto.Message) *Signed {
	body := Marshal(m)
	return &Signed{
		Body:      body,
		Key:       key.Public().(ed25519.PublicKey),
		Signature: ed25519.Sign(key, Digest(kind, body)),
	}
}

// Open checks a record's signature, decodes it and returns its author.
func Open(s *Signed, kind string, into proto.Message) (peer.ID, error) {
	if len(s.GetKey()) != ed25519.PublicKeySize || !ed25519.Verify(s.Key, Digest(kind, s.Body), s.Signature) {
		return "", fmt.Errorf("%s record: %w", kind, ErrForged)
	}
	if err := proto.Unmarshal(s.Body, into); err != nil {
		return "", fmt.Errorf("%s record is malformed: %w", kind, err)
	}
	return PeerID(s.Key), nil
}

// PeerID is the libp2p id of an Ed25519 key, or empty if key is not one.
func PeerID(key ed25519.PublicKey) peer.ID {
	public, err := crypto.UnmarshalEd25519PublicKey(key)
	if err != nil {
		return ""
	}
	id, _ := peer.IDFromPublicKey(public) // Cannot fail for Ed25519.
	return id
}

// Marshal encodes m deterministically. Only a string field that is not UTF-8
// can fail, and input is checked for that where it enters, so failure is a bug.
func Marshal(m proto.Message) []byte {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", m, err))
	}
	return data
}
