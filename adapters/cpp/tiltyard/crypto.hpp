// SHA-256 and Ed25519, from OpenSSL's libcrypto, version 1.1.1 or later.
#pragma once

#include <openssl/err.h>
#include <openssl/evp.h>

#include <string>
#include <string_view>

namespace tiltyard::runtime {

inline const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

inline std::string sha256(std::string_view bytes) {
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned int size = 0;
  if (EVP_Digest(bytes.data(), bytes.size(), digest, &size, EVP_sha256(), nullptr) != 1) return "";
  return std::string(reinterpret_cast<const char*>(digest), size);
}

inline bool is_signed(std::string_view key, std::string_view signature, std::string_view message) {
  ERR_set_mark();  // The game's own calls of OpenSSL share this thread's queue of errors.
  EVP_PKEY* signer = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, bytes_of(key), key.size());
  EVP_MD_CTX* context = EVP_MD_CTX_new();
  const bool holds =
      signer && context && EVP_DigestVerifyInit(context, nullptr, nullptr, nullptr, signer) == 1 &&
      EVP_DigestVerify(context, bytes_of(signature), signature.size(), bytes_of(message), message.size()) == 1;
  EVP_MD_CTX_free(context);
  EVP_PKEY_free(signer);
  ERR_pop_to_mark();
  return holds;
}

}  // namespace tiltyard::runtime
