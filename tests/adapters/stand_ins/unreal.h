// As little of Unreal as the plugin uses. Each of the engine's headers is made to include this one.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#define UCLASS(...)
#define USTRUCT(...)
#define UENUM(...)
#define UPROPERTY(...)
#define UFUNCTION(...)
#define GENERATED_BODY()
#define IMPLEMENT_MODULE(...)
#define TILTYARDMONSTERS_API
#define THIRD_PARTY_INCLUDES_START
#define THIRD_PARTY_INCLUDES_END
#define TEXT(text) L##text
#define TCHAR_TO_UTF8(text) std::filesystem::path(text).string().c_str()
#define UTF8_TO_TCHAR(text) std::filesystem::path(text).wstring().c_str()
// The engine takes these names, so the core must not.
#define check(...) @
#define verify(...) @
#define ensure(...) @
#define PI @
#define small @
namespace UI {}

using int32 = int32_t;
using uint8 = uint8_t;
using TCHAR = wchar_t;
enum { FILEREAD_Silent, FILEWRITE_Append };
namespace EEndPlayReason { enum Type { Destroyed }; }

template <typename T>
struct TArray {
  std::basic_string<std::conditional_t<std::is_same_v<T, float>, char32_t, char>> Storage;

  TArray(std::initializer_list<T> Values = {}) : Storage(Values.size(), 0) { std::copy(Values.begin(), Values.end(), GetData()); }
  T* GetData() const { return reinterpret_cast<T*>(const_cast<typename decltype(Storage)::value_type*>(Storage.data())); }
  int32 Num() const { return static_cast<int32>(Storage.size()); }
};

struct FString {
  std::wstring Text;

  FString(const TCHAR* Given = L"") : Text(Given) {}
  const TCHAR* operator*() const { return Text.c_str(); }
  bool IsEmpty() const { return Text.empty(); }
  FString operator+(const FString& Other) const { return (Text + Other.Text).c_str(); }
  FString operator/(const FString& Other) const { return *this + L"/" + Other; }
};

struct FGuid {
  unsigned Number;

  static FGuid NewGuid() { return {std::random_device()()}; }
  FString ToString() const { return std::to_wstring(Number).c_str(); }
};

struct FPlatformMisc {
  static FString GetLoginId() { return UTF8_TO_TCHAR(std::getenv("DEVICE_ID")); }
};

struct FPaths {
  static bool IsRelative(const FString& Path) { return Path.Text[0] != '/'; }
  static FString ProjectContentDir() { return L"Content"; }
  static FString ProjectSavedDir() { return L"Saved"; }
};

struct IFileManager {
  static IFileManager& Get() { static IFileManager One; return One; }
};

struct FFileHelper {
  enum class EEncodingOptions { AutoDetect, ForceUTF8WithoutBOM };

  static bool LoadFileToArray(TArray<uint8>& Into, const TCHAR* Path, int) {
    std::ifstream File(std::filesystem::path(Path), std::ios::binary);
    Into.Storage.assign(std::istreambuf_iterator<char>(File), {});
    return File.is_open();
  }
  static bool LoadFileToString(FString& Into, const TCHAR* Path) {
    std::wifstream File{std::filesystem::path(Path)};
    return bool(std::getline(File, Into.Text));
  }
  static bool SaveStringToFile(const FString& Text, const TCHAR* Path, EEncodingOptions = {}, IFileManager* = nullptr, int Flags = 0) {
    std::filesystem::create_directories(std::filesystem::path(Path).parent_path());
    return bool(std::ofstream(std::filesystem::path(Path), Flags == FILEWRITE_Append ? std::ios::app : std::ios::trunc) << TCHAR_TO_UTF8(*Text));
  }
};

struct UGameInstanceSubsystem {};

struct UGameInstance {
  template <typename T>
  T* GetSubsystem() const { static T One; return &One; }
};

struct AAIController {
  using Super = AAIController;  // as GENERATED_BODY gives each subclass

  virtual ~AAIController() = default;
  UGameInstance* GetGameInstance() const { static UGameInstance One; return &One; }
  virtual void EndPlay(const EEndPlayReason::Type) {}
};
